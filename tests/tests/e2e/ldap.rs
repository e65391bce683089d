//! Passwords checked by a real OpenLDAP.

use std::process::Command;

use raincheck_tests::prelude::*;
use tempfile::TempDir;

/// It takes a bind with no password as anonymous, as Active Directory does. Only `reader` may search.
const SETTINGS: &str = r#"
include /etc/ldap/schema/core.schema
include /etc/ldap/schema/cosine.schema
modulepath /usr/lib/ldap
moduleload back_mdb
allow bind_anon_dn
TLSCertificateFile cert.pem
TLSCertificateKeyFile key.pem
database mdb
suffix "o=bank"
directory .
access to * by dn.exact="uid=reader,o=bank" read by * auth
"#;

const SEARCH: &str =
    "bind_dn = 'uid=reader,o=bank'\nbind_password = 'reader-pw'\nuser_base = 'o=bank'\ngroup_base = 'o=bank'";

/// A namesake of `lenders` in another branch, and a user of a domain who is in `Auditors` through a circle of groups.
const BRANCHES: &str = "
dn: ou=temps,o=bank
objectClass: organizationalUnit

dn: cn=lenders,ou=temps,o=bank
objectClass: groupOfNames
member: uid=guest,o=bank

dn: dc=corp,o=bank
objectClass: domain

dn: uid=Eve,dc=corp,o=bank
objectClass: account
objectClass: simpleSecurityObject
userPassword: eve-pw

dn: cn=team,ou=temps,o=bank
objectClass: groupOfNames
member: uid=Eve,dc=corp,o=bank
member: cn=Auditors,ou=temps,o=bank

dn: cn=Auditors,ou=temps,o=bank
objectClass: groupOfNames
member: cn=team,ou=temps,o=bank
";

struct Directory {
    server: Option<Server>,
    authority: Authority,
    plain: u16,
    encrypted: u16,
    _folder: TempDir,
}

impl Directory {
    fn start() -> Self {
        let (folder, authority) = (tempfile::tempdir().unwrap(), Authority::generate());
        let identity = authority.issue("localhost");
        for (name, content) in [("slapd.conf", SETTINGS), ("cert.pem", &identity.cert), ("key.pem", &identity.key)] {
            std::fs::write(folder.path().join(name), content).unwrap();
        }
        let slapd = |options: &[&str]| {
            let mut command = Command::new("/usr/sbin/slapd");
            command.current_dir(&folder).args(options).args(["-f", "slapd.conf"]);
            command
        };
        let users = ["reader", "ann", "guest", "o(dd)*"].map(|user| {
            format!("dn: uid={user},o=bank\nobjectClass: account\nobjectClass: simpleSecurityObject\nuserPassword: {user}-pw\n\n")
        });
        let group =
            "dn: cn=lenders,o=bank\nobjectClass: groupOfNames\nmember: uid=ann,o=bank\nmember: uid=o(dd)*,o=bank\n";
        run(
            slapd(&["-T", "add"]),
            format!("dn: o=bank\nobjectClass: organization\n\n{}{group}{BRANCHES}", users.concat()),
        )
        .ok();
        let (plain, encrypted) = (free_port(), free_port());
        let urls = format!("ldap://127.0.0.1:{plain} ldaps://127.0.0.1:{encrypted}");
        let server = Server::start(&mut slapd(&["-d", "0", "-h", &urls]), encrypted);
        Self { server: Some(server), authority, plain, encrypted, _folder: folder }
    }
}

fn guarded(backend: &Backend, keys: &str) -> Front {
    let front = Front::new(backend, "sync").package("auth = 'staff'\naccess_group = 'lenders'");
    front.and(format!("[auth.staff]\ntype = 'ldap'\n{keys}"))
}

#[test]
#[ignore = "needs slapd"]
fn the_directory_says_who_a_caller_is_and_which_groups_they_are_in() {
    let (backend, mut directory) = (Backend::start(), Directory::start());
    let daemon = Daemon::start(guarded(&backend, &format!("url = 'ldap://127.0.0.1:{}'\n{SEARCH}", directory.plain)));
    let status = |user, password| daemon.loan().basic(user, password).send().status;
    assert_eq!([status("ANN", "ann-pw"), status("o(dd)*", "o(dd)*-pw"), status("guest", "guest-pw")], [200, 200, 403]);
    assert_eq!(backend.calls()[0].header("raincheck-caller"), "ann");
    for (user, password) in
        [("ann", ""), ("ann", "no"), ("", "x"), ("nobody", "x"), ("a*", "ann-pw"), ("ann\0", "ann-pw")]
    {
        assert_eq!(status(user, password), 401, "{user:?} {password:?}");
    }
    directory.server = None;
    assert_eq!([status("ann", "ann-pw"), status("ann", "no")], [503, 503]);
    assert_eq!(backend.count(), 2);
    // The log names the folder, whose random part follows a hyphen.
    assert!(!daemon.log().replace(daemon.folder().to_str().unwrap(), "").contains("-pw"));
}

#[test]
#[ignore = "needs slapd"]
fn a_directory_is_used_over_tls_only_if_it_is_trusted() {
    let (backend, directory) = (Backend::start(), Directory::start());
    let ldaps = format!("url = 'ldaps://localhost:{}'\n{SEARCH}", directory.encrypted);
    let starttls = format!("url = 'ldap://127.0.0.1:{}'\nstarttls = true\n{SEARCH}", directory.plain);
    for keys in [ldaps, starttls] {
        let front = |keys: &str| guarded(&backend, &format!("{keys}\ntls = {{ ca = 'ca.pem' }}"));
        let daemon = Daemon::new(front(&keys)).file("ca.pem", Authority::generate().pem()).started();
        let status = || daemon.loan().basic("ann", "ann-pw").send().status;
        assert_eq!(status(), 503);
        daemon.logs("certificate is not from a trusted CA");
        daemon.write("ca.pem", directory.authority.pem());
        daemon.reload(front(&keys));
        assert_eq!(status(), 200, "{keys}");
        daemon.reload(front(&keys.replace("reader-pw", "wrong")));
        assert_eq!(status(), 503);
        daemon.logs("binding as bind_dn");
    }
}

#[test]
#[ignore = "needs slapd"]
fn groups_nest_and_ignore_case_but_a_namesake_is_another_group() {
    let (backend, directory) = (Backend::start(), Directory::start());
    let front = |user_base: &str, group: &str| {
        let search = SEARCH.replace("user_base = 'o=bank'", &format!("user_base = '{user_base}'"));
        guarded(&backend, &format!("url = 'ldap://127.0.0.1:{}'\n{search}", directory.plain))
            .package(&format!("access_group = '{group}'"))
    };
    let daemon = Daemon::start(front("o=bank", "LENDERS"));
    let status = |user, password| daemon.loan().basic(user, password).send().status;
    assert_eq!([status("ann", "ann-pw"), status("guest", "guest-pw")], [200, 403]);
    daemon.reload(front("o=bank", "CN=lenders, OU=temps, O=bank"));
    assert_eq!([status("ann", "ann-pw"), status("guest", "guest-pw")], [403, 200]);
    daemon.reload(front("dc=corp,o=bank", "auditors"));
    assert_eq!([status("eve@other", "eve-pw"), status("eve@CORP", "eve-pw")], [401, 200]);
    assert_eq!(backend.calls().pop().unwrap().header("raincheck-caller"), "Eve");
}

#[test]
fn a_directory_that_hangs_or_is_no_directory_lets_nobody_in() {
    let (backend, silent) = (Backend::start(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    for address in [silent.local_addr().unwrap(), backend.address()] {
        let daemon =
            Daemon::start(guarded(&backend, &format!("url = 'ldap://{address}'\ntimeout = '200ms'\n{SEARCH}")));
        daemon.loan().basic("ann", "ann-pw").send().problem(503);
    }
}
