//! What the snapshot tests share: a program's text in, checked or compiled for the GPU out.

use stencilc::Recipe;
use stencilc_compiler::{Compiled, Options, Pipeline, Target};
use stencilc_plan::{KernelId, KernelSource, Source};

/// For the GPU, whose plans do not depend on the machine that compiles them.
pub fn compiled(text: &str, ranks: usize) -> Compiled {
    let source = Source { name: "test.stn".into(), text: text.into() };
    let (_, ir) = Recipe::of_source(source, &[], ranks)
        .unwrap_or_else(|failure| panic!("{}", failure.render(false)));
    Pipeline::default()
        .compile(&ir, &Options { target: Target::RECENT_GPU, strict_fp: false })
        .expect("it compiles")
}

/// One kernel's entry for sm_90, without comments and blank lines.
pub fn ptx(compiled: &Compiled, name: &str) -> String {
    let id = compiled.plan().kernels.iter().position(|kernel| kernel.name == name);
    let text =
        compiled.ptx(&[KernelId(id.expect("the kernel exists"))], 90).expect("it is emitted");
    let lines = text.lines().map(|line| line.split("//").next().unwrap_or(line).trim_end());
    lines.filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n")
}
