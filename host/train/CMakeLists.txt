hotrow_layer(train
  SOURCES curve_log.cpp device_samples.cpp generated_data.cpp handover.cpp metrics.cpp
          model_runner.cpp progress.cpp recordings.cpp settings.cpp train_job.cpp trainer.cpp
          checkpoints/file_record.cpp checkpoints/job_checkpoints.cpp checkpoints/job_record.cpp
          checkpoints/warm_start.cpp dense/dense_group.cpp dense/dense_optimizer.cpp
          dense/host_ring.cpp scoring/network_description.cpp scoring/predictor.cpp
          scoring/trained_model.cpp steps/batch_worker.cpp steps/queued_steps.cpp
          steps/shared_steps.cpp steps/task_pass.cpp
  USES data dense job nn tasks
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::xxHash)
