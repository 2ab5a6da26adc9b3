/* Finds a function's socket in a folder that the function can write to. */
#pragma once

/* Both accept only `lsnr.sock` itself, or the socket in the same folder that it links to. Anything else gives
 * UV_ENOTSOCK, so a function can never point us at another socket. */

/* Returns 0 or a negative code, without connecting: some FDKs exit on a connection with no request. */
int fn_uds_check(const char *folder);

/* Returns a connected, non-blocking descriptor or a negative code; UV_EAGAIN if the backlog is full. */
int fn_uds_dial(const char *folder);
