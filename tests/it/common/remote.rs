//! A client that speaks the protocol itself, for what no debugger would send, and for speed.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

pub fn frame(body: &str) -> String {
    format!("${body}#{:02x}", body.bytes().fold(0, u8::wrapping_add))
}

pub struct Remote(BufReader<TcpStream>);

impl Remote {
    pub fn connect(address: &str) -> Self {
        Self::connect_offering(address, "swbreak+")
    }

    pub fn connect_offering(address: &str, features: &str) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(super::process::DEADLINE)).unwrap();
        let mut remote = Self(BufReader::new(stream));
        remote.ask(&format!("qSupported:{features}"));
        remote.ask("QStartNoAckMode");
        remote
    }

    /// The reply, after any console output.
    pub fn ask(&mut self, packet: &str) -> String {
        self.send(packet);
        self.receive().1
    }

    pub fn send(&mut self, packet: &str) {
        self.0.get_mut().write_all(frame(packet).as_bytes()).unwrap();
    }

    /// The console output before the next reply, and that reply.
    pub fn receive(&mut self) -> (String, String) {
        let mut console = String::new();
        loop {
            let mut reply = Vec::new();
            self.0.skip_until(b'$').unwrap();
            self.0.read_until(b'#', &mut reply).unwrap();
            self.0.read_exact(&mut [0; 2]).unwrap();
            let reply = String::from_utf8_lossy(&reply[..reply.len() - 1]).into_owned();
            match reply.strip_prefix('O').filter(|_| reply != "OK") {
                Some(text) => console += &String::from_utf8_lossy(&hex::decode(text).unwrap()),
                None => return (console, reply),
            }
        }
    }

    /// The reply to a `qwavestub.json` packet.
    pub fn query(&mut self, query: serde_json::Value) -> serde_json::Value {
        let reply = self.ask(&format!("qwavestub.json:{}", hex::encode(query.to_string())));
        serde_json::from_slice(&hex::decode(reply).unwrap()).unwrap()
    }

    pub fn interrupt(&mut self) {
        self.send_byte(3);
    }

    pub fn send_byte(&mut self, byte: u8) {
        self.0.get_mut().write_all(&[byte]).unwrap();
    }

    pub fn pc(&mut self) -> u64 {
        u64::from_str_radix(&self.ask("p10"), 16).unwrap().swap_bytes()
    }
}
