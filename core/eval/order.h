/* What nodes read, and the order that follows from it. */
#pragma once

#include "model/graph.h"

typedef VEC(const char *) Names;

/* Appends, once each, the names that the node's subgraphs read from outside themselves. */
MUST_USE Status node_outer_names(Ctx *cx, const Node *node, Names *names);

/* The graph's nodes in topological order, as near to the file's as can be. Fails on a cycle. */
MUST_USE Status graph_order(Ctx *cx, const Graph *graph, IntVec *order, bool *reordered);
