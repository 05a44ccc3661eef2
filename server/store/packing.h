/* Functions for SQL. Migrations call them, so what they give must stay readable.
 *
 *   pack(BYTES)     a zstd frame, with a checksum
 *   unpack(FRAME)   those bytes as text; an error if the frame is damaged
 *   visible(JSON)   the same JSON, escaped for MEDIUM_JSON
 */
#pragma once

#include <sqlite3.h>
#include <stdbool.h>

/* False if memory runs out. */
bool packing_register(sqlite3 *db);
