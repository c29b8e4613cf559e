"""`conform --op observe`: someone else's observer against chapter 5's, on sequences of batches."""
