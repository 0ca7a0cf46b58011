"""The names of a teacher's scores, which the command line checks without TensorFlow."""

RECORDED = ("forgetting", "first_learnt", "cumulative_accuracy", "el2n")
OF_ONE_RUN = (*RECORDED, "prediction_depth")
TEACHER_SCORES = ("teacher", *OF_ONE_RUN, "consistency")
