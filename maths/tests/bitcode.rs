//! Checks that each module can be linked into a kernel for any target.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use stencilc_maths::Function;

#[test]
fn modules_are_self_contained_and_target_neutral() {
    for function in Function::ALL {
        for (bits, real) in [(32, "float"), (64, "double")] {
            let symbol = function.symbol(bits);
            let text = disassemble(function.bitcode(bits));
            let starting =
                |start: &'static str| text.lines().filter(move |line| line.starts_with(start));

            let definitions: Vec<&str> = starting("define").collect();
            assert_eq!(definitions.len(), 1, "{symbol}");
            assert!(
                definitions[0].starts_with(&format!("define {real} @{symbol}(")),
                "{}",
                definitions[0]
            );
            assert_eq!(definitions[0].matches('%').count(), function.arity(), "{symbol}");
            assert!(
                starting("declare").all(|line| line.contains("@llvm.")),
                "{symbol} calls a helper"
            );
            assert!(
                starting("@").all(|line| line.contains(" = internal ")),
                "{symbol} exports a table"
            );
            for word in [
                "fmuladd",
                "addrspace",
                "target",
                "nvvm",
                " fast ",
                " contract ",
                " afn ",
                "fpmath",
            ] {
                assert!(!text.contains(word), "{symbol} has `{word}`");
            }
            for word in ["insertelement", "extractelement"] {
                assert!(!text.contains(word), "{symbol} is not scalar");
            }
        }
    }
}

fn disassemble(bitcode: &[u8]) -> String {
    let program = option_env!("LLVM_SYS_191_PREFIX")
        .map_or_else(|| "llvm-dis-19".into(), |prefix| Path::new(prefix).join("bin/llvm-dis"));
    let mut child =
        Command::new(program).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(bitcode).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success());
    String::from_utf8(output.stdout).unwrap()
}
