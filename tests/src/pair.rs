//! An identity on a transport, and the sets of them that tests run over.

use bsup_host::Identity;

use crate::{ACCOUNT, Rig, Target};

/// How a pair reaches its target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// This machine, from an unprivileged caller.
    Local,
    /// This machine, from a caller that is root.
    Daemon,
    /// libssh2.
    Ssh2,
    /// The system's `ssh`, or its stub.
    OpenSsh,
    /// A wrapper: `ssh` in a real world, which joins its words, and `env` in a stub one.
    Via,
}

/// An identity on a transport.
#[derive(Clone, Debug)]
pub struct Pair {
    /// Whether sudo and SSH are real.
    pub real: bool,
    /// The transport.
    pub route: Route,
    /// Who commands run as.
    pub identity: Identity,
    /// sudo wants a password.
    pub password: bool,
    /// The server is dropbear.
    pub dropbear: bool,
    /// sudo is sudo-rs.
    pub sudo_rs: bool,
}

impl Pair {
    /// The pair with a name such as `real_ssh2_account_password`.
    ///
    /// Its words are `stub` or `real`; `local`, `daemon`, `ssh2`, `openssh` or `via`; `operator`,
    /// `root` or `account`; and any of `password`, `dropbear` and `sudors`.
    pub fn named(name: &str) -> Self {
        let mut pair = Self {
            real: false,
            route: Route::Local,
            identity: Identity::Operator,
            password: false,
            dropbear: false,
            sudo_rs: false,
        };
        for word in name.split('_') {
            match word {
                "stub" | "local" | "operator" => {}
                "real" => pair.real = true,
                "daemon" => pair.route = Route::Daemon,
                "ssh2" => pair.route = Route::Ssh2,
                "openssh" => pair.route = Route::OpenSsh,
                "via" => pair.route = Route::Via,
                "root" => pair.identity = Identity::Root,
                "account" => pair.identity = Identity::account(ACCOUNT),
                "password" => pair.password = true,
                "dropbear" => pair.dropbear = true,
                "sudors" => pair.sudo_rs = true,
                _ => panic!("{word:?} is not part of a pair's name"),
            }
        }
        pair
    }

    /// The rig that this pair needs.
    pub fn rig(&self) -> Rig {
        let rig = if self.real { Rig::real() } else { Rig::stub() };
        if self.route == Route::Daemon {
            rig.root()
        } else {
            rig
        }
    }

    /// Runs `test` in a world of its own, on a target that has never seen the shim.
    #[track_caller]
    pub fn run(self, rig: Rig, test: impl FnOnce(&Target)) {
        rig.run(|world| test(&Target::new(world, self)));
    }
}

/// Makes a test of each function for each pair in a set, named `function::pair`.
///
/// ```
/// use bsup_tests::{Target, on_pairs};
///
/// on_pairs!(every: runs_true);
/// on_pairs!([stub_local_root] [real_ssh2_root] with bsupctl: has_a_version);
///
/// fn runs_true(target: &Target) {
///     assert!(target.command("true").run().unwrap().ok());
/// }
/// # fn has_a_version(_: &Target) {}
/// # fn main() {}
/// ```
///
/// | Set | Pairs |
/// |---|---|
/// | `every` | Each identity on each transport, stub and real, and some on dropbear and sudo-rs |
/// | `some` | Enough to have each identity, transport and server once |
/// | `two` | One local and one remote, for heavy tests |
/// | `networked` | Each transport that [`Target::relay`] carries |
/// | `sudo` | Each transport through sudo, with a password and without |
/// | `password` | Those whose sudo wants a password |
#[macro_export]
macro_rules! on_pairs {
    (every $($rest:tt)*) => {
        $crate::on_pairs!([
            stub_local_operator stub_local_root stub_local_root_password stub_local_account
            stub_local_account_password stub_daemon_root stub_daemon_account
            stub_openssh_operator stub_openssh_root stub_openssh_root_password stub_openssh_account
            stub_openssh_account_password
            stub_via_operator stub_via_root stub_via_root_password stub_via_account
            stub_via_account_password
        ] [
            real_local_operator real_local_root real_local_root_password real_local_account
            real_local_account_password real_daemon_root real_daemon_account
            real_ssh2_operator real_ssh2_root real_ssh2_root_password real_ssh2_account
            real_ssh2_account_password
            real_openssh_operator real_openssh_root real_openssh_root_password real_openssh_account
            real_openssh_account_password
            real_via_operator real_via_root real_via_root_password real_via_account
            real_via_account_password
            real_local_root_sudors real_ssh2_account_password_sudors real_ssh2_root_dropbear
        ] $($rest)*);
    };
    (some $($rest:tt)*) => {
        $crate::on_pairs!([
            stub_local_operator stub_openssh_account_password stub_via_root stub_daemon_root
        ] [
            real_local_root_password real_daemon_account real_ssh2_operator
            real_ssh2_account_password real_openssh_root real_via_account
            real_ssh2_root_dropbear_sudors
        ] $($rest)*);
    };
    (two $($rest:tt)*) => {
        $crate::on_pairs!([stub_local_operator] [real_ssh2_account_password] $($rest)*);
    };
    (networked $($rest:tt)*) => {
        $crate::on_pairs!([stub_openssh_operator stub_openssh_account_password] [
            real_ssh2_operator real_ssh2_account_password real_openssh_root real_via_account
            real_ssh2_root_dropbear_sudors
        ] $($rest)*);
    };
    (sudo $($rest:tt)*) => {
        $crate::on_pairs!([
            stub_local_root stub_local_account_password stub_openssh_account
            stub_openssh_root_password stub_via_root stub_via_account_password
        ] [
            real_local_root real_local_account_password real_ssh2_account real_ssh2_root_password
            real_openssh_root real_openssh_account_password real_via_account real_via_root_password
            real_local_account_sudors real_ssh2_root_password_sudors
        ] $($rest)*);
    };
    (password $($rest:tt)*) => {
        $crate::on_pairs!([
            stub_local_root_password stub_local_account_password stub_openssh_root_password
            stub_openssh_account_password stub_via_root_password stub_via_account_password
        ] [
            real_local_root_password real_local_account_password real_ssh2_root_password
            real_ssh2_account_password real_openssh_root_password real_openssh_account_password
            real_via_root_password real_via_account_password
            real_local_root_password_sudors real_ssh2_account_password_sudors
        ] $($rest)*);
    };
    ($stub:tt $real:tt: $($test:ident),+ $(,)?) => {
        $($crate::on_pairs!(@module $test $stub $real std::convert::identity);)+
    };
    ($stub:tt $real:tt with bsupctl: $($test:ident),+ $(,)?) => {
        $($crate::on_pairs!(@module $test $stub $real $crate::Rig::bsupctl);)+
    };
    (@module $test:ident [$($stub:ident)*] [$($real:ident)*] $adjust:expr) => {
        mod $test {
            fn run_on(name: &str) {
                let pair = $crate::Pair::named(name);
                let rig = $adjust(pair.rig());
                pair.run(rig, super::$test);
            }
            $(#[test] fn $stub() { run_on(stringify!($stub)) })*
            $(#[test] #[ignore = "needs tests/run"] fn $real() { run_on(stringify!($real)) })*
        }
    };
}
