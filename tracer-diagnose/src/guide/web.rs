use super::{Topic, topic};

pub const TOPIC: Topic = topic! {
    "Routes and HTTP":
    IngressBackendMissing:
        "The route and its backend."
        "Correct the route, or create the Service or its port."
    IngressNoRule:
        "The host and path, and the routes that were tried."
        "Add a rule for them, or correct the URL."
    TlsFailed:
        "The certificate's names, issuer and expiry."
        "Renew or replace the certificate, or have the client trust its issuer."
    HttpError:
        "The status, and who sent it."
        "Read that server's log."
};
