"""From a `.cu` template and a variant to machine code."""
