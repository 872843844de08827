"""The notebook helpers of the blog post's workflow."""
