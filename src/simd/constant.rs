//! Compiling a loop once for each value of a small number.

/// Evaluates `$body` with `$constant` set to `$value`, which is one of the `$choice`s.
macro_rules! with_constant {
    ($constant:ident = $value:expr, in [$($choice:literal),*] => $body:expr) => {
        match $value {
            $($choice => {
                const $constant: usize = $choice;
                $body
            })*
            other => unreachable!("{other} is not among {:?}", [$($choice),*]),
        }
    };
}

pub(crate) use with_constant;
