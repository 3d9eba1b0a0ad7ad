"""What a function may hold if the plugin is to see it.

The plugin rewrites whole graphs, so an op can break it without having a Zen kernel: it aborts on
Conv3D. Ops such as Where are left out because their results may be empty.
"""

from ...graph.analysis import names

OPS = names("""
    Const
""")
