//! Webhook signatures, against their makers' own libraries.

use raincheck_tests::prelude::*;

const SECRET: &str = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";
const BODY: &str = "{\"object\": \"event\",\r\n \"name\": \"Zoë\"}";

const VERIFY: &str = "
import standardwebhooks, stripe
if 'stripe-signature' in given['headers']:
    stripe.Webhook.construct_event(given['body'], given['headers']['stripe-signature'], given['secret'])
else:
    standardwebhooks.Webhook(given['secret']).verify(given['body'], given['headers'])
";

/// Each header also has a signature under a secret that has been retired.
const SIGN: &str = "
import datetime, standardwebhooks, stripe
at, body, secrets = given['at'], given['body'], ['whsec_b2xk', given['secret']]
time = datetime.datetime.fromtimestamp(at, datetime.timezone.utc)
print(json.dumps({
    'webhook-id': 'm1',
    'webhook-timestamp': str(at),
    'webhook-signature': ' '.join(standardwebhooks.Webhook(key).sign('m1', time, body) for key in secrets),
    'stripe-signature': f't={at},' + ','.join(
        'v1=' + stripe.WebhookSignature._compute_signature(f'{at}.{body}', key) for key in secrets
    ),
}))
";

fn python(script: &str, given: &Value) -> Ran {
    let mut python = in_venv("python");
    python.args(["-c", &format!("import json, sys\ngiven = json.load(sys.stdin.buffer){script}")]);
    run(python, given.to_string())
}

fn signing(backend: &Backend, scheme: &str, secret: &str) -> Front {
    Front::new(backend, "async").connector(&format!("sign = {{ scheme = '{scheme}', secret = \"{secret}\" }}"))
}

/// A call that fails, and the same one when it is requeued in a later second.
fn twice(scheme: &str) -> Vec<Call> {
    let backend = Backend::start();
    backend.script([404, 200]);
    let daemon = Daemon::start(signing(&backend, scheme, SECRET));
    let id = daemon.broken(&daemon.loan().body("application/json", BODY).send().receipt()).id;
    let failed_at = chrono::Utc::now().timestamp();
    until("a later second", || chrono::Utc::now().timestamp() > failed_at);
    daemon.ask(["items", "requeue", &id]);
    backend.wait_for(2)
}

#[test]
fn a_requeued_call_has_the_same_id_and_a_fresh_signature() {
    let calls = twice("standard");
    let is_same = |name| calls[0].has(name) && calls[0].header(name) == calls[1].header(name);
    assert_eq!(["webhook-id", "webhook-timestamp", "webhook-signature"].map(is_same), [true, false, false]);
}

#[test]
#[ignore = "needs standardwebhooks and stripe"]
fn the_makers_libraries_verify_every_attempt() {
    for scheme in ["standard", "stripe"] {
        for (call, wrong) in twice(scheme).iter().zip([false, true]) {
            let headers: Value = call.headers.keys().map(|name| (name.as_str(), call.header(name.as_str()))).collect();
            let verify = |body: &str| python(VERIFY, &json!({ "secret": SECRET, "headers": headers, "body": body }));
            verify(&call.text()).ok();
            if wrong {
                verify("{}").says(1, "VerificationError");
            }
        }
    }
}

/// The example in GitHub's "Validating webhook deliveries".
#[test]
fn githubs_own_example_is_matched() {
    let backend = Backend::start();
    let daemon = Daemon::start(signing(&backend, "github", "It's a Secret to Everybody"));
    daemon.loan().body("text/plain", "Hello, World!").send();
    let expected = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17";
    assert_eq!(backend.wait_for(1)[0].header("x-hub-signature-256"), expected);
}

#[test]
#[ignore = "needs standardwebhooks and stripe"]
fn what_the_makers_libraries_sign_is_taken_unless_it_is_old_or_altered() {
    let now = chrono::Utc::now().timestamp();
    let [fresh, old] =
        [now, now - 600].map(|at| python(SIGN, &json!({ "secret": SECRET, "body": BODY, "at": at })).ok().json());
    for (scheme, header) in [("standard", "webhook-signature"), ("stripe", "stripe-signature")] {
        let backend = Backend::start();
        let auth = format!("[auth.hooks]\ntype = 'signature'\nscheme = '{scheme}'\nsecret = '{SECRET}'");
        let daemon = Daemon::start(Front::new(&backend, "sync").package("auth = 'hooks'").and(auth));
        let deliver = |headers: &Value, body| {
            let headers = headers.as_object().unwrap().iter();
            let request =
                headers.fold(daemon.loan(), |request, (name, value)| request.header(name, value.as_str().unwrap()));
            request.body("application/json", body).send().status
        };
        assert_eq!([deliver(&fresh, BODY), deliver(&fresh, "{}"), deliver(&old, BODY)], [200, 401, 401], "{scheme}");
        let call = &backend.calls()[0];
        assert_eq!(
            (call.header("raincheck-caller"), call.header("webhook-id"), call.has(header)),
            ("hooks", "m1", false)
        );
        let from_svix = serde_json::from_str(&fresh.to_string().replace("webhook-", "svix-")).unwrap();
        assert_eq!([deliver(&from_svix, BODY), deliver(&from_svix, "{}")], [200, 401], "{scheme}");
    }
}
