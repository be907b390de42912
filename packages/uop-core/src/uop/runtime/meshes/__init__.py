"""Several devices as one. A program that shards nothing loads none of this."""
