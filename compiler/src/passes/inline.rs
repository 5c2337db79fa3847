//! Replaces each call by the body of its proc, so that a loop shows all its steps side by side.
//!
//! Invariant: only entry points are left.

use stencilc_plan::{Action, Proc, Role, Statement};

use crate::ir::Ir;

pub fn inline(mut ir: Ir) -> Ir {
    let procs = &mut ir.program.procs;
    for entry in 0..procs.len() {
        if procs[entry].role != Role::Called {
            let body = std::mem::take(&mut procs[entry].body);
            procs[entry].body = expanded(body, procs, Vec::new());
        }
    }
    procs.retain(|proc| proc.role != Role::Called);
    ir
}

/// Appends a block to `done`. A proc has one call, so its body is moved.
fn expanded(block: Vec<Statement>, procs: &mut [Proc], mut done: Vec<Statement>) -> Vec<Statement> {
    for mut statement in block {
        if let Action::Call(callee) = statement.action {
            done = expanded(std::mem::take(&mut procs[callee.0].body), procs, done);
            continue;
        }
        for inner in statement.action.blocks_mut() {
            *inner = expanded(std::mem::take(inner), procs, Vec::new());
        }
        done.push(statement);
    }
    done
}
