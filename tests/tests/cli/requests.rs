//! The JSON requests that `batch` and `--steps` read.

use std::fs;

use crate::support::{in_world, sh};

#[test]
fn a_key_that_would_be_ignored_is_refused() {
    in_world(|_| {
        let put = r#""put":{"from":"/etc/passwd","to":"ran"}"#;
        let touch = r#""shell":"touch ran""#;
        for (keys, cause) in [
            (format!(r#"{put},"pty":true"#), "can't have pty"),
            (format!(r#"{put},"max_procs":3"#), "can't have max_procs"),
            (format!(r#"{put},"env":["A=b"]"#), "can't have env"),
            (format!(r#"{put},"to":"other""#), "given twice"),
            (put.replace('}', r#","to":"ran"}"#), "given twice"),
            (
                format!(r#"{touch},"cwd":"/","c\u0077d":"."#) + "\"",
                "given twice",
            ),
            (
                format!(r#"{touch},"env":{{"A":"1","A":"2"}}"#),
                "given twice",
            ),
            (format!(r#"{touch},"in_place":true"#), "not a key"),
            (
                format!(r#"{touch},"head":1,"tail":1"#),
                "choose head or tail",
            ),
            (
                format!(r#"{touch},"timeout":"soon""#),
                "timeout: write a duration",
            ),
            (format!(r#"{touch},"leftovers":"no""#), "one of keep, kill"),
            (
                format!(r#"{touch},"leftovers":"keep","max_procs":9"#),
                "escape",
            ),
        ] {
            fs::write("line", format!("{{\"id\":7,{keys}}}")).unwrap();
            sh("bsupctl run --local --steps line").exits(2).says(cause);
            let ran = sh("bsupctl batch --local <line").exits(2);
            assert!(ran.stdout.contains(cause), "{ran:?}");
            assert_eq!(ran.json()[0]["id"], 7);
        }
        assert!(!fs::exists("ran").unwrap());
    });
}

#[test]
fn an_id_comes_back_exactly() {
    in_world(|_| {
        let ids = [
            "12345678901234567890123",
            "1.10",
            "1e999",
            r#"{"b":1, "a":"\u00e9"}"#,
        ];
        for id in ids {
            fs::write("line", format!(r#"{{"id":{id},"shell":":"}}"#)).unwrap();
            for command in ["batch --local <line", "run --local --json --steps line"] {
                let printed = sh(&format!("bsupctl {command} | tee saved")).stdout;
                assert!(printed.contains(&format!(r#"{{"id":{id},"#)), "{printed}");
                sh("bsupctl report saved").exits(0);
            }
        }
    });
}

#[test]
fn a_wide_line_takes_little_more_memory_than_its_size() {
    in_world(|_| {
        let wide = format!("[{}0]", "{},".repeat(3 << 20));
        let lines = format!("{{\"id\":{wide},\"shell\":\":\"}}\n{{\"argv\":{wide}}}\n");
        fs::write("lines", lines).unwrap();
        let ran = sh("ulimit -d 100000; bsupctl batch --local <lines");
        assert_eq!(ran.code, Some(2), "{}", ran.stderr);
        assert!(ran.stdout.contains(&wide) && ran.stdout.contains("argv: it has more than"));
    });
}
