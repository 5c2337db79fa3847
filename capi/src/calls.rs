//! Calls, with their arguments and results, and the program's variables.

use std::ffi::{CString, c_char, c_int};
use std::ptr::null;

use stencilc::{Argument, Simulation, Value};

use crate::boundary::{Outcome, c_string, items, live, status, text};
use crate::setup::stencilc_sim;

/// The kinds of a value.
pub const STENCILC_INTEGER: i32 = 1;
pub const STENCILC_REAL: i32 = 2;
pub const STENCILC_TRUTH: i32 = 3;
pub const STENCILC_FIELD: i32 = 4;
pub const STENCILC_TEXT: i32 = 5;

/// An argument, a result or a variable's value. A result has its number in both i64 and f64.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct stencilc_value {
    pub kind: i32,
    /// An integer, or a truth value as 0 or 1.
    pub i64: i64,
    pub f64: f64,
    /// A field's name, or a string. A result's lasts until the next result.
    pub text: *const c_char,
}

#[unsafe(no_mangle)]
pub extern "C" fn stencilc_i64(value: i64) -> stencilc_value {
    stencilc_value { kind: STENCILC_INTEGER, i64: value, f64: value as f64, text: null() }
}

#[unsafe(no_mangle)]
pub extern "C" fn stencilc_f64(value: f64) -> stencilc_value {
    stencilc_value { kind: STENCILC_REAL, i64: value as i64, f64: value, text: null() }
}

#[unsafe(no_mangle)]
pub extern "C" fn stencilc_bool(value: bool) -> stencilc_value {
    stencilc_value { kind: STENCILC_TRUTH, ..stencilc_i64(value.into()) }
}

/// A field or a buffer, passed by name. A level's field is "u[2]". The name is not copied.
#[unsafe(no_mangle)]
pub extern "C" fn stencilc_field(name: *const c_char) -> stencilc_value {
    stencilc_value { kind: STENCILC_FIELD, text: name, ..stencilc_i64(0) }
}

/// A string, for a variable. It is not copied.
#[unsafe(no_mangle)]
pub extern "C" fn stencilc_text(text: *const c_char) -> stencilc_value {
    stencilc_value { kind: STENCILC_TEXT, text, ..stencilc_i64(0) }
}

/// Collective. Runs the run block, if there is one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stencilc_run(sim: *mut stencilc_sim) -> c_int {
    status(|| Ok(unsafe { live(sim, "the simulation") }?.simulation.run()?))
}

/// Collective. Calls a stencil, an exchange or a proc. A list is returned item by item. With a
/// result_count of 0 any result is dropped; another count that is wrong fails after the call has run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stencilc_call(
    sim: *mut stencilc_sim,
    name: *const c_char,
    arguments: *const stencilc_value,
    argument_count: usize,
    results: *mut stencilc_value,
    result_count: usize,
) -> c_int {
    status(|| unsafe {
        let (stencilc_sim { simulation, texts, .. }, name) =
            (live(sim, "the simulation")?, text(name, "the name")?);
        let arguments = items(arguments, argument_count, "the list of arguments")?
            .iter()
            .map(|it| argument(simulation, it));
        let arguments = arguments.collect::<Outcome<Vec<_>>>()?;
        if result_count == 0 {
            return Ok(simulation.call(name, &arguments)?);
        } else if results.is_null() {
            return Err("the list of results is NULL".into());
        }
        let values = given_out(simulation.evaluate(name, &arguments)?, texts);
        if values.len() != result_count {
            return Err(format!(
                "`{name}` has run and returned {} values, not {result_count}",
                values.len()
            )
            .into());
        }
        results.copy_from(values.as_ptr(), result_count);
        Ok(())
    })
}

/// Reads one of the vars among the program's declarations.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stencilc_get(
    sim: *mut stencilc_sim,
    name: *const c_char,
    value: *mut stencilc_value,
) -> c_int {
    status(|| unsafe {
        let stencilc_sim { simulation, texts, .. } = live(sim, "the simulation")?;
        *live(value, "the place for the value")? =
            given_out(simulation.variable(text(name, "the name")?)?, texts)[0];
        Ok(())
    })
}

/// Sets one. All ranks set the same value.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stencilc_set(
    sim: *mut stencilc_sim,
    name: *const c_char,
    value: stencilc_value,
) -> c_int {
    status(|| unsafe {
        let value = match value.kind {
            STENCILC_INTEGER => Value::Integer(value.i64),
            STENCILC_REAL => Value::Real(value.f64),
            STENCILC_TRUTH => Value::Truth(value.i64 != 0),
            STENCILC_TEXT => Value::Text(text(value.text, "the string")?.into()),
            _ => return Err("a variable holds a number, a truth value or a string".into()),
        };
        Ok(live(sim, "the simulation")?.simulation.set_variable(text(name, "the name")?, value)?)
    })
}

unsafe fn argument(simulation: &Simulation, value: &stencilc_value) -> Outcome<Argument> {
    Ok(match value.kind {
        STENCILC_INTEGER => value.i64.into(),
        STENCILC_REAL => value.f64.into(),
        STENCILC_TRUTH => (value.i64 != 0).into(),
        STENCILC_FIELD => simulation.argument(unsafe { text(value.text, "a field's name") }?)?,
        _ => return Err(
            "an argument is made by stencilc_i64, stencilc_f64, stencilc_bool or stencilc_field"
                .into(),
        ),
    })
}

/// Its strings replace the `texts`.
fn given_out(value: Value, texts: &mut Vec<CString>) -> Vec<stencilc_value> {
    let (mut pending, mut values) = (vec![value], Vec::new());
    texts.clear();
    while let Some(value) = pending.pop() {
        match value {
            Value::Integer(it) => values.push(stencilc_i64(it)),
            Value::Real(it) => values.push(stencilc_f64(it)),
            Value::Truth(it) => values.push(stencilc_bool(it)),
            Value::Text(it) => values.push(stencilc_text(texts.push_mut(c_string(&it)).as_ptr())),
            Value::List(items) => pending.extend(items.into_iter().rev()),
            _ => {}
        }
    }
    values
}
