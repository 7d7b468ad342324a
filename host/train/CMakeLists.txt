hotrow_layer(train
  SOURCES batch_ids.cpp batch_worker.cpp curve_log.cpp
          dense_group.cpp dense_optimizer.cpp elastic_worker.cpp
          handover.cpp job_checkpoints.cpp job_record.cpp job_samples.cpp layers.cpp metrics.cpp
          models.cpp network.cpp predictor.cpp queued_steps.cpp replica.cpp settings.cpp
          shared_steps.cpp trainer.cpp
  USES client cluster data dense
  PRIVATE PkgConfig::xxHash)
