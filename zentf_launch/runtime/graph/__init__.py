"""An editable copy of a traced function, what can be learnt from it, and edits to it."""
