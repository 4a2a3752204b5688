//! Sizes, link speeds and times, as people type and read them.

const PREFIXES: [&str; 5] = ["k", "m", "g", "t", "p"];

/// A number and its unit, split into the power of its prefix, whether the prefix has an `i`, and the rest.
struct Quantity {
    number: f64,
    power: i32,
    binary: bool,
    unit: String,
}

impl Quantity {
    fn parse(text: &str) -> Option<Self> {
        let text: String = text.chars().filter(|&c| !c.is_whitespace() && c != '_').collect();
        let (number, suffix) = text.split_at(text.rfind(|c: char| c.is_ascii_digit() || c == '.')? + 1);
        let number: f64 = without_grouping(number)?.parse().ok()?;
        let prefix = PREFIXES.iter().position(|prefix| suffix.to_ascii_lowercase().starts_with(prefix));
        let power = prefix.map_or(0, |position| position as i32 + 1);
        let binary = power > 0 && suffix[1..].starts_with(['i', 'I']);
        let unit = suffix[usize::from(power > 0) + usize::from(binary)..].to_owned();
        (number >= 0.0).then_some(Self { number, power, binary, unit })
    }

    fn scaled(&self, binary: bool) -> f64 {
        self.number * if binary { 1024f64 } else { 1000f64 }.powi(self.power)
    }
}

/// Takes `1,000,000`, and refuses `1,5`, whose comma is no thousands separator.
fn without_grouping(number: &str) -> Option<String> {
    let grouped = |group: &str| group.split('.').next().is_some_and(|digits| digits.len() == 3);
    number.split(',').skip(1).all(grouped).then(|| number.replace(',', ""))
}

/// `kB` is 1000 bytes and `KiB` 1024; a bare `K` is 1024, as in `du` and `ulimit`.
pub fn parse_bytes(text: &str) -> Result<u64, &'static str> {
    const EXPECTED: &str = "expected a size such as 4096, 500MB or 1.5GiB";
    let quantity = Quantity::parse(text).ok_or(EXPECTED)?;
    let bytes = match quantity.unit.to_ascii_lowercase().as_str() {
        "" => quantity.scaled(true),
        "b" | "byte" | "bytes" => quantity.scaled(quantity.binary),
        _ => return Err(EXPECTED),
    };
    Ok(bytes.round() as u64)
}

/// Bits a second. A capital `B` on its own, or the word, means bytes.
pub fn parse_link(text: &str) -> Result<f64, &'static str> {
    const EXPECTED: &str = "expected a link speed such as 1Gbit, 100Mbps or 125MB/s";
    let quantity = Quantity::parse(text).ok_or(EXPECTED)?;
    let lower = quantity.unit.to_ascii_lowercase();
    let unit =
        ["/second", "/sec", "/s", "ps"].iter().find_map(|per| lower.strip_suffix(per)).unwrap_or(&lower);
    let bits = match unit {
        "b" if quantity.unit == "BPS" => return Err("BPS could be bits or bytes; write bit or B/s"),
        "b" if quantity.unit.starts_with('B') => 8.0,
        "byte" | "bytes" => 8.0,
        "" | "b" | "bit" | "bits" | "be" => 1.0,
        // "1Gig" and "1GigE", whose "i" marks no binary prefix.
        "g" | "ge" if quantity.power == 3 && quantity.binary => return in_range(quantity.scaled(false)),
        _ => return Err(EXPECTED),
    };
    in_range(quantity.scaled(quantity.binary) * bits)
}

fn in_range(speed: f64) -> Result<f64, &'static str> {
    (1.0..=1e18).contains(&speed).then_some(speed).ok_or("a link speed must be from 1 bit/s to 1000 Pbit/s")
}

/// Three significant digits in the largest of `units`, each 1000 of the one before, that keeps it from 1 up.
fn with_unit(mut value: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        value /= 1000.0;
        unit += 1;
    }
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    let digits = format!("{value:.decimals$}");
    let digits = if decimals > 0 { digits.trim_end_matches('0').trim_end_matches('.') } else { &digits };
    format!("{digits}{}", units[unit])
}

pub fn format_link(bits_per_second: f64) -> String {
    with_unit(bits_per_second, &[" bit/s", " kbit/s", " Mbit/s", " Gbit/s", " Tbit/s", " Pbit/s"])
}

pub fn format_seconds(seconds: f64) -> String {
    with_unit(seconds * 1e9, &[" ns", " µs", " ms", " s"])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn link_speeds_read_as_typed() {
        let gigabit = [
            "1Gbit",
            "1gbit",
            " 1 Gbit/s ",
            "1Gbps",
            "1 gbps",
            "1Gb/s",
            "1G",
            "1GbE",
            "1GigE",
            "1gig",
            "1GBit",
            "1GBIT/S",
            "1e9",
            "1E+9",
            "1,000Mbit",
            "1_000_000_000",
            "0.001Tbit",
            "125MB/s",
            "125MBps",
            "125 Mbytes/sec",
            "1\u{a0}Gbits",
        ];
        for text in gigabit {
            assert_eq!(parse_link(text), Ok(1e9), "{text}");
        }
        assert_eq!(parse_link("1MiB/s"), Ok(8.0 * 1024.0 * 1024.0));
        for text in
            ["", "fast", "Gbit", "0", "-1G", "1,5Gbit", "1GBPS", "1Gx", "1e999", "nan", "inf", "1.2.3G", "1é"]
        {
            assert!(parse_link(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_read_as_typed() {
        let sizes = [
            ("0", 0),
            ("4096", 4096),
            ("1,048,576", 1 << 20),
            ("12 bytes", 12),
            ("1e6", 1_000_000),
            ("2k", 2048),
            ("256MiB", 256 << 20),
            ("256 mib", 256 << 20),
            ("256M", 256 << 20),
            ("256Mi", 256 << 20),
            ("500MB", 500_000_000),
            ("500mb", 500_000_000),
            ("1.5GiB", 3 << 29),
            ("1e30", u64::MAX),
        ];
        for (text, bytes) in sizes {
            assert_eq!(parse_bytes(text), Ok(bytes), "{text}");
        }
        for text in ["", "lots", "-1", "1,5G", "1Gbit", "MiB", "1 2 x"] {
            assert!(parse_bytes(text).is_err(), "{text}");
        }
    }

    #[test]
    fn quantities_print_with_three_digits() {
        assert_eq!(format_link(1e9), "1 Gbit/s");
        assert_eq!(format_link(999.9e6), "1 Gbit/s");
        assert_eq!(format_link(100e6), "100 Mbit/s");
        assert_eq!(format_seconds(0.012_34), "12.3 ms");
        assert_eq!(format_seconds(2500.0), "2500 s");
    }
}
