//! What policies are asked and what they answer, as plain data.
