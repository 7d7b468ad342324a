"""Times TensorFlow's parameter server: one server process and one worker, over gRPC.

TensorFlow listens on every interface whatever address it is given, so this runs only in a network
namespace that has nothing but loopback.
"""

import multiprocessing
import socket
import sys

import tensorflow as tf
from workload import LEARNING_RATE, Workload, ids_per_second, load, report

CLUSTER = {"ps": ["127.0.0.1:2222"], "worker": ["127.0.0.1:2223"]}


def config() -> tf.compat.v1.ConfigProto:
    """One thread for each process, as hotrow gets. The graph optimisers would prune transfers."""
    made = tf.compat.v1.ConfigProto(
        intra_op_parallelism_threads=1,
        inter_op_parallelism_threads=1,
        operation_timeout_in_ms=60_000,
    )
    made.graph_options.rewrite_options.disable_meta_optimizer = True
    made.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    return made


def serve() -> None:
    tf.distribute.Server(CLUSTER, job_name="ps", config=config()).join()


def build_step(workload: Workload, ids: tf.Tensor) -> tf.Operation:
    """Distinct ids go to the server, and their summed gradients once all rows have arrived."""
    with tf.device("/job:ps"):
        shape = (workload.rows, workload.dim)
        tables = [
            tf.Variable(tf.random.uniform(shape, -0.05, 0.05)) for _ in range(workload.tables)
        ]
        sums = [tf.Variable(tf.zeros(shape)) for _ in range(workload.tables)]
    groups = [tf.unique(own) for own in tf.unstack(ids)]
    outputs = [
        tf.gather(table.sparse_read(distinct), where)
        for table, (distinct, where) in zip(tables, groups, strict=True)
    ]
    updates = []
    for number, (distinct, where) in enumerate(groups):
        with tf.control_dependencies(outputs):
            summed = tf.math.unsorted_segment_sum(
                workload.gradients[number], where, tf.size(distinct)
            )
        with tf.device("/job:ps"):
            updates.append(
                tf.raw_ops.ResourceSparseApplyAdagradV2(
                    var=tables[number].handle,
                    accum=sums[number].handle,
                    lr=LEARNING_RATE,
                    epsilon=1e-10,
                    grad=summed,
                    indices=distinct,
                )
            )
    return tf.group(updates)


def main() -> None:
    workload = load(__doc__)
    if any(name != "lo" for _, name in socket.if_nameindex()):
        sys.exit("run this in a network namespace that has only loopback, as bench/compare does")
    multiprocessing.get_context("spawn").Process(target=serve, daemon=True).start()
    worker = tf.distribute.Server(CLUSTER, job_name="worker", config=config())
    with tf.Graph().as_default(), tf.device("/job:worker"):
        ids = tf.compat.v1.placeholder(tf.int64, (workload.tables, workload.batch))
        step = build_step(workload, ids)
        with tf.compat.v1.Session(worker.target, config=config()) as session:
            session.run(tf.compat.v1.global_variables_initializer())
            run = session.make_callable(step, [ids])
            report({"tensorflow": ids_per_second(workload, lambda i: run(workload.ids[i]))})


if __name__ == "__main__":
    main()
