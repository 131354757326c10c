//! The layouts of the events and maps that the kernel programs share with the agent.
