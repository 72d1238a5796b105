# No record of the losses.
_target_: null
