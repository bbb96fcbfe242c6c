#pragma once

#include "tc/program/program.h"
#include "tc/specialise/frame.h"

namespace tc::specialise {

/// Returns a loop inside the frame's own, and adds it to those. `number` tells it from the program's other loops.
Loop enter_loop(Frame& frame, const lang::LoopBounds& bounds, int number, Solver& solver);

/// The statement that sets all of a tensor to 0.
Statement zeros_for(const Program& program, int tensor);

/// Returns what a reduction with `!` comes to in a loop, where it resets only the elements that its left side can name.
std::vector<Statement> resetting_what_it_names(Statement statement, Program& program, Guard& guard, Solver& solver);

}  // namespace tc::specialise
