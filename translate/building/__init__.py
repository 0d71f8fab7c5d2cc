"""Making and growing stores from text: resumable, in bounded memory, on one process or a cluster."""
