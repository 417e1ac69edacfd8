//! Reads stdin as the type of kbs-types that its argument names, and fails if it is none.
//! For an Attestation it writes the report data that a broker expects, and for a Response the
//! associated data that a client derives.
use kbs_types::{Attestation, Challenge, ErrorInformation, HashAlgorithm, Request, Response};
use serde_json::{from_reader, json};
use std::io::{Write, stdin, stdout};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let derived = match std::env::args().nth(1).as_deref() {
        Some("Request") => from_reader::<_, Request>(stdin()).map(|_| vec![])?,
        Some("Challenge") => from_reader::<_, Challenge>(stdin()).map(|_| vec![])?,
        Some("ErrorInformation") => from_reader::<_, ErrorInformation>(stdin()).map(|_| vec![])?,
        Some("Response") => from_reader::<_, Response>(stdin())?.protected.generate_aad()?,
        Some("Attestation") => {
            let message: Attestation = from_reader(stdin())?;
            let mut bound = serde_json::to_value(message.runtime_data)?;
            bound["additional-evidence"] = json!(message.tee_evidence.additional_evidence);
            HashAlgorithm::Sha384.digest(&serde_json_canonicalizer::to_vec(&bound)?)
        }
        _ => return Err("name a type".into()),
    };
    Ok(stdout().write_all(&derived)?)
}
