//! Source text: the parser, the formatter and the frontend, and then the rest of the compiler.

use stencilc::Failure;
use stencilc_compiler::frontend::Request;
use stencilc_compiler::ir::Ir;
use stencilc_compiler::{Options, Pipeline, Target};
use stencilc_plan::{KernelId, KernelSource, Result, Source};

/// LLVM takes a hundred times as long as the frontend, so it sees few inputs, and only small ones.
const SHARE_FOR_LLVM: u32 = 16;
const MOST_NODES_FOR_LLVM: usize = 400;

pub fn program(input: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(input) else { return false };
    let choices = crc32fast::hash(input);
    crate::accepts(|| {
        if let Ok(formatted) = stencilc_grammar::format(text) {
            assert_eq!(stencilc_grammar::format(&formatted).as_ref(), Ok(&formatted));
        }
        let main = Source { name: "fuzz.stn".into(), text: text.into() };
        let ranks = [1, 1, 2, 4][choices as usize % 4];
        let request =
            Request { is_hosted: false, main, defines: Vec::new(), exports: Vec::new(), ranks };
        let ir = Pipeline::default()
            .check(&request, &mut |_, _| Err("there are no files".into()))
            .map_err(|rejection| Failure::within(&rejection.sources, rejection.diagnostic))?;
        generate(&ir, choices >> 2)
            .map_err(|diagnostic| Failure::within(&ir.program.sources, diagnostic))
    })
}

fn generate(ir: &Ir, choices: u32) -> Result<()> {
    let target = if choices & 1 == 0 { Target::this_cpu(2) } else { Target::RECENT_GPU };
    let compiled =
        Pipeline::default().compile(ir, &Options { target, strict_fp: choices & 2 == 0 })?;
    let is_chosen = (choices >> 2).is_multiple_of(SHARE_FOR_LLVM);
    if !is_chosen || ir.graph.nodes().len() > MOST_NODES_FOR_LLVM {
        return Ok(());
    }
    let kernels = compiled.plan().kernels.iter().enumerate();
    let kernels: Vec<_> = kernels.filter(|it| it.1.expected).map(|it| KernelId(it.0)).collect();
    match target {
        Target::Cpu(_) => compiled.host(&kernels).map(drop),
        Target::Gpu { capability } => compiled.ptx(&kernels, capability).map(drop),
    }
}

#[test]
fn a_program_gets_through_and_a_broken_one_does_not() {
    let sound = include_bytes!("../../tests/conformance/five_point.stn");
    assert!(program(sound));
    assert!(!program(&sound[..sound.len() - 4]));
}
