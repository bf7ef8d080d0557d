"""From the queue to an outcome: semaphores, the last look at the files, timeouts, retries and recovery."""
