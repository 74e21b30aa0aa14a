//! HTTP serving and calling, metrics and logs, as every usher process needs them.
