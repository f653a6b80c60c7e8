"""Turns a tape into machine code. It needs LLVM, so it is imported only when a rule is first compiled."""
