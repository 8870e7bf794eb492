//! What each subcommand's `--help` ends with.

pub const RUN: &str = "\
Examples:
  bsupctl run -w web01 --timeout 30s -- uptime
  bsupctl run -w 'web[01-20]' -b --diff -c 'dpkg -l | grep openssl'
  bsupctl run -w 'web[01-20]' --sudo --script audit.sh -- --quick
  bsupctl run -w 'web[01-20]' --sudo --wave 1 --expect-reboot -- systemctl reboot
  bsupctl run --inventory hosts.yml --limit web --canary 1 --steps release.yml --template --var version=2";

pub const BATCH: &str = r#"A request is one line, such as {"id":1,"host":"web01","argv":["/bin/true"],"timeout":"2s"}.
In place of argv it may have shell, script, put or get. Its other keys are stdin, stdin_base64,
after_success, job, detach, and the long flags with _ for -. The command line gives their defaults.
The line {"cancel":1} stops the requests that have that id.

Examples:
  bsupctl batch --timeout 1m <requests.jsonl
  bsupctl batch -w 'web[01-20]' --sudo <requests.jsonl"#;

pub const SSH: &str = "\
ssh's other flags work too, or are refused by name. The exit code is the command's, or else 255.

Examples:
  bsupctl ssh --timeout 30s -p 2222 deploy@web01 'uptime; df -h /'
  bsupctl ssh --sudo --ask-sudo-password web01 tar -cC /etc . >etc.tar";

pub const PUT: &str = "\
Examples:
  bsupctl put -w 'web[01-20]' --sudo --mode 640 app.conf /etc/app.conf
  bsupctl put --inventory hosts.yml --template app.conf.j2 /etc/app.conf
  bsupctl put -w web01 app-2.tar /srv/app/";

pub const SYNC: &str = "\
Examples:
  bsupctl sync -w 'web[01-20]' --sudo --delete --exclude .git/ site /srv/www
  bsupctl sync -w web01 --compare site /srv/www";

pub const GET: &str = "\
Examples:
  bsupctl get -w 'web[01-20]' --sudo /var/log/app.log logs
  bsupctl get -w 'web[01-20]' -r /etc/nginx '/var/log/*/error.log' evidence";

pub const ATTACH: &str = "\
Without targets, the job's hosts, routes and identities come from this account's history.

Examples:
  bsupctl attach migrate-42
  bsupctl attach migrate-42 -w db1 --sudo --json";

pub const CANCEL: &str = "\
Without targets, the job's hosts, routes and identities come from this account's history.

Examples:
  bsupctl cancel migrate-42
  bsupctl cancel migrate-42 -w db1 --sudo";

pub const JOBS: &str = "\
Examples:
  bsupctl jobs
  bsupctl jobs -w 'web[01-20]' --sudo";

pub const PUSH: &str = "\
Examples:
  bsupctl push -w 'web[01-20]'
  bsupctl push -w 'web[01-20]' --install";

pub const HOSTS: &str = "\
Examples:
  bsupctl hosts --inventory hosts.yml --limit 'web:&eu' --fold
  bsupctl hosts --inventory hosts.yml --json --vars
  bsupctl hosts --from results.jsonl --only ran";

pub const REPORT: &str = "\
Examples:
  bsupctl report results.jsonl
  bsupctl report -w 'web[01-20]' -b --diff results.jsonl";

pub const BROKER: &str = "\
Examples:
  bsupctl broker status
  bsupctl broker status --json
  bsupctl broker stop";

pub const DOCTOR: &str = "\
Examples:
  bsupctl doctor
  bsupctl doctor -w web01 --sudo";

pub const SANDBOX: &str = "\
Examples:
  bsupctl sandbox --image python:3.12 --dir submission -- python3 -m unittest";

pub const COMPLETIONS: &str = "\
Examples:
  bsupctl completions bash >~/.local/share/bash-completion/completions/bsupctl";

pub const MAN: &str = "\
Examples:
  bsupctl man /usr/local/share/man/man1";
