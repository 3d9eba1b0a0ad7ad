"""Keeps a tied embedding from being copied on every call.

One ResourceGather puts a variable into copy-on-read mode. A model that also multiplies by the table
then copies all of it each time.
"""

import tensorflow as tf

from ..editable import Graph

_READS = ("ReadVariableOp", "ResourceGather", "VariableShape")


def share_reads(graph: Graph) -> list[str]:
    done, consumers = [], graph.consumers()
    for gather in graph.find("ResourceGather"):
        uses = consumers[gather.inputs[0][0]]
        reads = [use for use in uses if use and use.op == "ReadVariableOp" and not use.controls]
        only_read = all(use and use.op in _READS for use in uses)
        if (
            reads
            and only_read
            and gather.inputs[0][0] in graph.args
            and not gather.attr("batch_dims").i
        ):
            inputs = [(reads[0].name, 0), gather.inputs[1], graph.constant(gather, 0, tf.int32)]
            types = {
                "Tparams": gather.attr("dtype"),
                "Tindices": gather.attr("Tindices"),
                "Taxis": tf.int32,
            }
            consumers[gather.inputs[0][0]].remove(gather)
            graph.become(gather, "GatherV2", inputs, **types)
            # An eager call, or the original graph, may have put it into that mode already.
            reads[0].controls.append(graph.add(gather, "DisableCopyOnRead", reads[0].inputs)[0])
            done.append("ResourceGather from a shared read")
    return done
