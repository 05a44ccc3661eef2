"""Small pairs of models with a known fault, for the tests of reports and the viewer."""

import numpy as np
from onnx.helper import make_node

from support import make_model, save_model

# Markup, script, a formula and terminal escapes, all of which must come out as the text they are.
HOSTILE = '=1+1</script><img src=x onerror="alert(1)"> | *a* [b](c) `d` @e, &amp; ]]> <!-- \x1b[2J\n# \uffff é'


def chain(slope, length=40, at=20, name="leak", shape=(2, 3, 8)):
    """Additions, with one LeakyRelu among them. That node and its result are called `name`."""
    nodes, value = [], "x"
    for i in range(length):
        if i == at:
            nodes.append(make_node("LeakyRelu", [value], [name], name, alpha=slope))
        else:
            nodes.append(make_node("Add", [value, "step"], [f"sum_{i}"], f"add_{i}"))
        value = nodes[-1].output[0]
    step = np.linspace(-0.02, 0.03, shape[-1], dtype=np.float32)
    return make_model(nodes, {"x": (np.float32, shape)}, {value: (np.float32, shape)}, {"step": step})


def chain_pair(folder, **how):
    """The paths of two chains that differ in the LeakyRelu's alpha."""
    return save_model(folder / "a.onnx", chain(0.125, **how)), save_model(folder / "b.onnx", chain(0.5, **how))
