//! The hosts that images may be fetched from. A client chooses the URL, so without this it could have
//! the server reach whatever only the server can.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ureq::config::Config;
use ureq::http::Uri;
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::NextTimeout;

/// IANA's blocks of IPv4 that are not the public internet, each with the length of its prefix.
const SPECIAL_V4: [([u8; 4], u32); 15] = [
    ([0, 0, 0, 0], 8),
    ([10, 0, 0, 0], 8),
    ([100, 64, 0, 0], 10),
    ([127, 0, 0, 0], 8),
    // Azure's own host, which lies in public space.
    ([168, 63, 129, 16], 32),
    ([169, 254, 0, 0], 16),
    ([172, 16, 0, 0], 12),
    ([192, 0, 0, 0], 24),
    ([192, 0, 2, 0], 24),
    ([192, 88, 99, 0], 24),
    ([192, 168, 0, 0], 16),
    ([198, 18, 0, 0], 15),
    ([198, 51, 100, 0], 24),
    ([203, 0, 113, 0], 24),
    ([224, 0, 0, 0], 3),
];

fn is_public(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => is_public_v4(address),
        IpAddr::V6(address) => is_public_v6(address),
    }
}

fn is_public_v4(address: Ipv4Addr) -> bool {
    let is_in = |&(block, bits): &([u8; 4], u32)| {
        (address.to_bits() ^ u32::from_be_bytes(block)).leading_zeros() >= bits
    };
    !SPECIAL_V4.iter().any(is_in)
}

fn is_public_v6(address: Ipv6Addr) -> bool {
    match address.segments() {
        // Mapped, and NAT64: these stand for the IPv4 address that they end in.
        [0, 0, 0, 0, 0, 0xffff, ..] | [0x64, 0xff9b, 0, 0, 0, 0, ..] => {
            is_public_v4(Ipv4Addr::from_bits(address.to_bits() as u32))
        }
        // Protocols' own, such as the tunnels Teredo and 6to4, and those for documentation.
        [0x2001, 0..0x200 | 0xdb8, ..] | [0x2002, ..] | [0x3fff, 0..0x1000, ..] => false,
        [first, ..] => (0x2000..0x4000).contains(&first),
    }
}

/// The values of `--allow-image-host`.
///
/// It is the HTTP client's resolver. So it is asked again at each redirect, and the addresses that it
/// has checked are the very ones that are connected to.
#[derive(Clone, Debug)]
pub(super) struct Hosts(pub(super) Vec<String>);

/// What a URL's host may be.
#[derive(Debug, PartialEq)]
pub(super) enum Trust {
    Anything,
    PublicOnly,
}

impl Hosts {
    /// Judges a URL by its text alone. The error is why it is not fetched.
    pub(super) fn trust(&self, url: &Uri) -> Result<Trust, &'static str> {
        let (host, port) = match (url.scheme_str(), url.host()) {
            (Some("http"), Some(host)) => (host, url.port_u16().unwrap_or(80)),
            (Some("https"), Some(host)) => (host, url.port_u16().unwrap_or(443)),
            _ => return Err("only http and https URLs are fetched"),
        };
        let lists = |name: &str| self.0.iter().any(|it| it.eq_ignore_ascii_case(name));
        if lists(host) || lists(&format!("{host}:{port}")) {
            Ok(Trust::Anything)
        } else if lists("*") {
            Ok(Trust::PublicOnly)
        } else {
            Err(
                "the server fetches no images from that host: send the image itself as base64, or \
                 start the server with --allow-image-host",
            )
        }
    }
}

impl Resolver for Hosts {
    fn resolve(
        &self,
        url: &Uri,
        config: &Config,
        timeout: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        let refused = |cause: &str| ureq::Error::Other(cause.into());
        let trust = self.trust(url).map_err(refused)?;
        let found = DefaultResolver::default().resolve(url, config, timeout)?;
        if trust == Trust::PublicOnly && !found.iter().all(|it| is_public(it.ip())) {
            return Err(refused(
                "it leads to an address that is not public, and --allow-image-host does not name that host",
            ));
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_public_internet_is_public() {
        let public = "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 \
            172.32.0.0 192.0.1.0 198.20.0.0 223.255.255.255 ::ffff:11.0.0.1 64:ff9b::11.0.0.1 \
            2001:200::1 2a00::1";
        let others = "0.0.0.0 0.1.2.3 10.255.255.255 100.64.0.0 100.127.255.255 127.0.0.1 127.9.9.9 \
            169.254.0.1 172.16.0.0 172.31.255.255 192.0.0.8 192.168.1.1 198.19.0.1 203.0.113.1 \
            224.0.0.1 255.255.255.255 :: ::1 ::127.0.0.1 ::ffff:127.0.0.1 ::ffff:10.0.0.1 \
            64:ff9b::10.0.0.1 64:ff9b:1::1 2001::1 2001:db8::1 2002:a00:1:: fc00::1 fd12::1 fe80::1 \
            fec0::1 ff02::1";
        for (addresses, expected) in [(public, true), (others, false)] {
            for address in addresses.split(' ') {
                assert_eq!(is_public(address.parse().unwrap()), expected, "{address}");
            }
        }
    }

    #[test]
    fn a_host_is_trusted_only_by_its_whole_name_and_any_port_that_is_given() {
        let trust = |hosts: &str, url: &str| {
            let hosts = Hosts(hosts.split(' ').map(str::to_owned).collect());
            hosts.trust(&url.parse().unwrap()).ok()
        };
        for (hosts, url, expected) in [
            ("a.test", "http://A.test:81/x", Some(Trust::Anything)),
            ("* a.test:443", "https://a.test/x", Some(Trust::Anything)),
            ("[::1]", "http://[::1]:81/x", Some(Trust::Anything)),
            ("* a.test:443", "http://a.test/x", Some(Trust::PublicOnly)),
            ("a.test", "http://a.test.b.test/x", None),
            ("a.test", "http://a.test@b.test/x", None),
            ("* a.test", "ftp://a.test/x", None),
        ] {
            assert_eq!(trust(hosts, url), expected, "{hosts}: {url}");
        }
    }
}
