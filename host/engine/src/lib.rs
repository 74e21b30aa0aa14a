//! The pool's state and every decision, free of I/O.
