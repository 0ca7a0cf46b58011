"""The tables and the page in which a user reviews an audit."""

from deepclo_tf.reports.review.writing import check_folder, summary, write_review

__all__ = ["check_folder", "summary", "write_review"]
