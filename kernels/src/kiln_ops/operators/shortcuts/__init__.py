"""The usual eager calls of the compiled kernels, in as few Python steps as they can take.

Below a few hundred megabytes of logits, the GPU waits for the host, and the general path spends longer on describing a
call than on launching it. A shortcut turns down any call that is not plainly valid and simple. The general path then
takes that call, or raises the error for it.
"""
