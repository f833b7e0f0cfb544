"""The arguments that prove a fixed point to be near given beliefs, and to be the only one."""
