/* The process's one Lua state and event loop. */
#pragma once

/* Runs fn.cli's main with these arguments and returns the exit status. */
int fn_state_run(int argc, char **argv);
