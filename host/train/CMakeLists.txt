hotrow_layer(train
  SOURCES batch_worker.cpp curve_log.cpp dense_group.cpp dense_optimizer.cpp device_samples.cpp
          file_record.cpp generated_data.cpp handover.cpp host_ring.cpp job_checkpoints.cpp
          job_record.cpp metrics.cpp model_runner.cpp predictor.cpp progress.cpp queued_steps.cpp
          recordings.cpp settings.cpp shared_steps.cpp task_pass.cpp train_job.cpp trainer.cpp
  USES data dense job nn tasks
  PRIVATE PkgConfig::xxHash)
