hotrow_layer(train
  SOURCES batch_worker.cpp curve_log.cpp dense_group.cpp dense_optimizer.cpp device_samples.cpp
          file_record.cpp generated_data.cpp handover.cpp host_ring.cpp job_checkpoints.cpp
          job_record.cpp metrics.cpp model_runner.cpp network_description.cpp predictor.cpp
          progress.cpp queued_steps.cpp recordings.cpp settings.cpp shared_steps.cpp task_pass.cpp
          train_job.cpp trained_model.cpp trainer.cpp warm_start.cpp
  USES data dense job nn tasks
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::xxHash)
