/* Guesses the type of a reply that names none, as Fn does: by the WHATWG's rules for sniffing. */
#pragma once

#include "net/buffer.h"

/* `opening` is the start of the body. Returns a static string. */
const char *fn_sniff(fn_span opening);
