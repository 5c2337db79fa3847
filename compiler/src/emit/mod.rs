//! Turns kernel bodies into LLVM modules, and those into PTX or host code.
//!
//! Both devices share the arithmetic and the address maps. Only the loops around them differ.

mod address;
mod along;
mod arithmetic;
mod backend;
mod bundle;
mod cache;
mod cells;
mod code;
mod components;
mod coordinates;
mod drift;
mod fission;
mod gpu;
mod host;
mod in_place;
mod link;
mod links;
mod lists;
mod loads;
mod maths;
mod narrow_sums;
mod pages;
mod prefetch;
mod quotients;
mod reduce;
mod regions;
mod residents;
mod scratch;
mod staged;
mod stream;
mod subnormals;
mod totals;
mod window;

use inkwell::AddressSpace;
use inkwell::context::Context;
use inkwell::module::Module;
use inkwell::targets::FileType;
use inkwell::values::FunctionValue;
use stencilc_plan::{Kernel, KernelId, Plan, Result, Type};

pub use self::backend::Backend;
use self::backend::llvm_bug;
pub use self::cache::CodeCache;
use self::code::{Code, Value};
use self::components::emit_rolled;
pub use self::link::Linked;
pub use self::pages::release_llvm;
use self::regions::Regions;
use crate::kernel::{KernelBody, Nest};
use crate::target::Entry;

/// The emitter vectorises, unrolls and shares work itself, so a short pipeline is enough.
const PASSES: &str = "always-inline,function(lower-expect,sroa,early-cse,\
    instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(loop-rotate,licm),early-cse<memssa>,\
    instcombine<no-verify-fixpoint>,simplifycfg,adce),globaldce";
/// The stages of a Runge-Kutta method have the same subroutines. No GPU's kernel may call another.
const HOST_PASSES: &str = "mergefunc";
const PTX_KERNEL_CONVENTION: u32 = 71;

/// Some kernels of a plan, for one back end.
pub struct Emitter<'a> {
    pub plan: &'a Plan,
    pub bodies: &'a [KernelBody],
    pub kernels: &'a [KernelId],
    pub backend: Backend,
    pub cache: Option<&'a dyn CodeCache>,
}

impl Emitter<'_> {
    pub fn llvm(&self) -> Result<String> {
        let context = Context::create();
        let module = self.draft(&context)?;
        self.optimise(&context, &module).map(|()| module.to_string())
    }

    pub fn assembly(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.code(FileType::Assembly)?)
            .trim_end_matches('\0')
            .to_owned())
    }

    pub fn object(&self) -> Result<Vec<u8>> {
        self.code(FileType::Object)
    }

    fn code(&self, form: FileType) -> Result<Vec<u8>> {
        let context = Context::create();
        let module = self.draft(&context)?;
        let cache =
            self.cache.map(|cache| (cache, cache::key(&module, &self.backend.isa) ^ form as u128));
        if let Some(code) = cache.and_then(|(cache, key)| cache.get(key)) {
            return Ok(code);
        }
        self.optimise(&context, &module)?;
        let code = self.backend.code(&module, form)?;
        cache.inspect(|(cache, key)| cache.put(*key, &code));
        Ok(code)
    }

    fn draft<'c>(&self, context: &'c Context) -> Result<Module<'c>> {
        let module = context.create_module("stencilc");
        self.backend.adopt(&module);
        for id in self.kernels {
            self.define(context, &module, &self.plan.kernels[id.0], &self.bodies[id.0])?;
        }
        module.verify().map_err(llvm_bug)?;
        Ok(module)
    }

    fn optimise<'c>(&self, context: &'c Context, module: &Module<'c>) -> Result<()> {
        if self.backend.isa.entry == Entry::Function {
            self.backend.run_passes(module, HOST_PASSES)?;
        }
        maths::link(context, module, &self.backend)?;
        self.backend.tune(context, module, "");
        self.backend.run_passes(module, PASSES)
    }

    fn define<'c>(
        &self,
        context: &'c Context,
        module: &Module<'c>,
        kernel: &Kernel,
        body: &KernelBody,
    ) -> Result<()> {
        let (isa, addresses) = (&self.backend.isa, body.address_arguments());
        let (on_gpu, memory) = (isa.entry == Entry::Grid, AddressSpace::from(isa.memory));
        let (pointer, word) = (context.ptr_type(memory).into(), context.i64_type().into());
        let parameters = match on_gpu {
            true => addresses
                .iter()
                .map(|&is_address| if is_address { pointer } else { word })
                .collect(),
            false => vec![pointer],
        };
        let function = module.add_function(
            &kernel.name,
            context.void_type().fn_type(&parameters, false),
            None,
        );
        let code = Code::new(context, module, function, isa);
        let mut arguments: Vec<Value> = function.get_params();
        let array = (!on_gpu).then(|| arguments[0]);
        if on_gpu {
            mark_as_kernel(context, module, function, kernel.threads)?;
        } else {
            let load = |(position, &is_address): (i64, &bool)| {
                let ty = if is_address {
                    context.ptr_type(memory).into()
                } else {
                    code.ty(Type::I64, 1)
                };
                code.load(
                    code.element(arguments[0], Type::I64, code.constant(position, 1)),
                    ty,
                    8,
                    true,
                )
            };
            arguments = (0..).zip(&addresses).map(load).collect();
        }
        self.launch(&code, body, (arguments, array), kernel.threads)?;
        code.finish();
        Ok(())
    }

    /// On the CPU, the arguments also lie in an `array`.
    fn launch<'c>(
        &self,
        code: &Code<'_, 'c>,
        body: &KernelBody,
        (mut arguments, array): (Vec<Value<'c>>, Option<Value<'c>>),
        threads: u32,
    ) -> Result<()> {
        let (isa, on_gpu) = (code.isa, array.is_none());
        if let KernelBody::Cells(body, _) | KernelBody::Scalars(body) = body {
            residents::load(code, &mut arguments, body);
        }

        let storages = &self.plan.storages;
        let regions = || Regions::new(code, &arguments, storages, on_gpu.then_some(threads));
        match body {
            KernelBody::Cells(body, schedule) => match &schedule.nest {
                Nest::Host(nest) if !on_gpu => emit_rolled(
                    code,
                    (&arguments, array),
                    storages,
                    (body, schedule),
                    |arguments, body| {
                        host::emit(code, arguments, storages, body, schedule, nest);
                        // Other threads must find the streaming stores done when told so.
                        if let Some(fence) =
                            isa.store_fence.filter(|_| nest.streaming || !nest.taped.is_empty())
                        {
                            code.intrinsic(fence, &[], &[]);
                        }
                    },
                ),
                Nest::Gpu(nest) if on_gpu => emit_rolled(
                    code,
                    (&arguments, array),
                    storages,
                    (body, schedule),
                    |arguments, body| gpu::emit(code, arguments, storages, body, schedule, nest),
                ),
                Nest::Stream(nest) if on_gpu => {
                    stream::emit(code, &arguments, storages, body, schedule, nest)
                }
                Nest::Staged(nest) if on_gpu => {
                    staged::emit(code, &arguments, storages, body, schedule, nest)
                }
                Nest::Along(nest) if nest.team.is_some() == on_gpu => {
                    along::emit(code, &arguments, storages, body, schedule, nest)
                }
                _ => return Err(llvm_bug("the plan is for the other device")),
            },
            KernelBody::Scalars(body) => residents::update(code, &arguments, body),
            &KernelBody::Merge(reducer, joined) => {
                residents::merge(code, &arguments, (reducer, joined), threads.into())
            }
            KernelBody::Bundle(members) => {
                bundle::emit(code, &arguments, (members, self.bodies), |body, arguments, team| {
                    self.launch(code, body, (arguments, None), team)
                })?
            }
            KernelBody::Pack(fields) => regions().pack(fields),
            KernelBody::Unpack(fields) => regions().unpack(fields),
            KernelBody::Copy(fields) => regions().copy(fields),
            KernelBody::Boundary(body) => regions().boundary(body),
            &KernelBody::Move(element) => regions().move_runs(element),
            &KernelBody::Scatter { element, values, operator } => {
                regions().scatter(element, values, operator)
            }
        }
        Ok(())
    }
}

fn mark_as_kernel<'c>(
    context: &'c Context,
    module: &Module<'c>,
    function: FunctionValue<'c>,
    threads: u32,
) -> Result<()> {
    function.set_call_conventions(PTX_KERNEL_CONVENTION);
    // Asking for one block per multiprocessor keeps ptxas from spilling to fit more.
    for (name, number) in [("kernel", 1), ("maxntidx", threads), ("minctasm", 1)] {
        let function = function.as_global_value().as_pointer_value().into();
        let number = context.i32_type().const_int(number.into(), false).into();
        let node = context.metadata_node(&[function, context.metadata_string(name).into(), number]);
        module.add_global_metadata("nvvm.annotations", &node).map_err(llvm_bug)?;
    }
    Ok(())
}
