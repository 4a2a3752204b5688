//! A codec's parameter schema, and the values that a descriptor gives it.

use std::fmt;
use std::ops::RangeInclusive;

use super::CodecInfo;
use crate::error::{Result, ensure, error};

/// One key that a descriptor may set.
#[derive(Clone, Debug)]
pub struct Parameter {
    key: &'static str,
    help: &'static str,
    kind: Kind,
    default: Option<&'static str>,
}

#[derive(Clone, Debug)]
enum Kind {
    Integer(RangeInclusive<i64>),
    Number(RangeInclusive<f64>),
    Choice(&'static [&'static str]),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Value {
    Integer(i64),
    Number(f64),
    Choice(&'static str),
}

impl Parameter {
    /// A whole number within `range`.
    pub fn integer(key: &'static str, range: RangeInclusive<i64>, help: &'static str) -> Self {
        Self { key, help, kind: Kind::Integer(range), default: None }
    }

    /// A real number within `range`.
    pub fn number(key: &'static str, range: RangeInclusive<f64>, help: &'static str) -> Self {
        Self { key, help, kind: Kind::Number(range), default: None }
    }

    /// One of `choices`, in any letter case.
    pub fn choice(key: &'static str, choices: &'static [&'static str], help: &'static str) -> Self {
        Self { key, help, kind: Kind::Choice(choices), default: None }
    }

    /// Sets the value, as a descriptor would spell it, that holds when the key is left out.
    #[must_use]
    pub fn with_default(self, default: &'static str) -> Self {
        Self { default: Some(default), ..self }
    }

    /// The key.
    pub fn key(&self) -> &str {
        self.key
    }

    /// One line on what the key does.
    pub fn help(&self) -> &str {
        self.help
    }

    /// The value that holds when the key is left out.
    pub fn default_value(&self) -> Option<&str> {
        self.default
    }

    /// The valid values of a [`Parameter::number`].
    pub(crate) fn range(&self) -> Option<&RangeInclusive<f64>> {
        if let Kind::Number(range) = &self.kind { Some(range) } else { None }
    }

    /// The valid values, in words.
    pub fn accepts(&self) -> String {
        match &self.kind {
            Kind::Integer(range) => format!("a whole number from {} to {}", range.start(), range.end()),
            Kind::Number(range) => {
                format!("a number from {} to {}", Value::Number(*range.start()), Value::Number(*range.end()))
            }
            Kind::Choice(choices) => format!("one of {}", choices.join(", ")),
        }
    }

    fn parse(&self, text: &str) -> Option<Value> {
        let number = text.parse::<f64>().ok();
        match &self.kind {
            Kind::Integer(range) => {
                // Scripts print whole numbers as 1e3 or 8.0 too.
                let spelled_as_real = number.filter(|x| x.fract() == 0.0 && x.abs() < 9e15).map(|x| x as i64);
                text.parse().ok().or(spelled_as_real).filter(|x| range.contains(x)).map(Value::Integer)
            }
            Kind::Number(range) => number.filter(|x| range.contains(x)).map(Value::Number),
            Kind::Choice(choices) => {
                choices.iter().copied().find(|choice| choice.eq_ignore_ascii_case(text)).map(Value::Choice)
            }
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Integer(x) => write!(f, "{x}"),
            Self::Number(x) if x == 0.0 || (1e-4..1e9).contains(&x.abs()) => write!(f, "{x}"),
            Self::Number(x) => write!(f, "{x:e}"),
            Self::Choice(choice) => f.write_str(choice),
        }
    }
}

#[derive(Clone, Debug)]
struct Setting {
    key: &'static str,
    value: Value,
    given: bool,
}

/// A descriptor's values, checked against the codec's [`Parameter`]s, with defaults filled in.
///
/// It displays as the descriptor's canonical `:key=value,...` part.
#[derive(Clone, Debug, Default)]
pub struct Params(Vec<Setting>);

impl Params {
    pub(crate) fn parse(info: &CodecInfo, pairs: &[(&str, &str)]) -> Result<Self> {
        let (name, schema) = (info.name(), info.parameters());
        if let Some((key, _)) =
            pairs.iter().find(|(key, _)| !schema.iter().any(|p| p.key.eq_ignore_ascii_case(key)))
        {
            ensure!(!schema.is_empty(), Descriptor, "{name} has no key {key:?}; it takes none");
            let keys: Vec<_> = schema.iter().map(Parameter::key).collect();
            return Err(error!(Descriptor, "{name} has no key {key:?}; its keys are {}", keys.join(", ")));
        }
        let mut settings = Vec::new();
        for parameter in schema {
            let key = parameter.key;
            let mut texts = pairs.iter().filter(|pair| key.eq_ignore_ascii_case(pair.0)).map(|pair| pair.1);
            let given = texts.next();
            ensure!(texts.next().is_none(), Descriptor, "{name} is given {key} twice");
            if let Some(text) = given.or(parameter.default) {
                let value = parameter.parse(text).ok_or_else(|| {
                    error!(Descriptor, "{name} needs {key} to be {}, not {text:?}", parameter.accepts())
                })?;
                settings.push(Setting { key, value, given: given.is_some() });
            }
        }
        Ok(Self(settings))
    }

    fn get(&self, key: &str) -> Option<&Setting> {
        self.0.iter().find(|setting| setting.key == key)
    }

    /// Whether the descriptor itself set `key`.
    pub fn is_given(&self, key: &str) -> bool {
        self.get(key).is_some_and(|setting| setting.given)
    }

    /// The value or default of a [`Parameter::integer`].
    pub fn integer(&self, key: &str) -> Option<i64> {
        if let Value::Integer(x) = self.get(key)?.value { Some(x) } else { None }
    }

    /// The value or default of a [`Parameter::number`].
    pub fn number(&self, key: &str) -> Option<f64> {
        if let Value::Number(x) = self.get(key)?.value { Some(x) } else { None }
    }

    /// The value or default of a [`Parameter::choice`], spelled as in its list.
    pub fn choice(&self, key: &str) -> Option<&str> {
        if let Value::Choice(x) = self.get(key)?.value { Some(x) } else { None }
    }

    /// Replaces the value of a [`Parameter::number`] that has one.
    pub(crate) fn set_number(&mut self, key: &str, number: f64) {
        self.set(key, Value::Number(number));
    }

    /// Replaces the value of a [`Parameter::integer`] that has one.
    pub(crate) fn set_integer(&mut self, key: &str, integer: i64) {
        self.set(key, Value::Integer(integer));
    }

    fn set(&mut self, key: &str, value: Value) {
        for setting in self.0.iter_mut().filter(|setting| setting.key == key) {
            (setting.value, setting.given) = (value, true);
        }
    }
}

impl fmt::Display for Params {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, Setting { key, value, .. }) in self.0.iter().filter(|setting| setting.given).enumerate() {
            write!(f, "{}{key}={value}", if index == 0 { ':' } else { ',' })?;
        }
        Ok(())
    }
}
