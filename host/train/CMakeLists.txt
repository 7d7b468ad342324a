hotrow_layer(train
  SOURCES curve_log.cpp dense_optimizer.cpp job_checkpoints.cpp job_record.cpp join_collective.cpp
          layers.cpp metrics.cpp models.cpp network.cpp predictor.cpp replica.cpp settings.cpp
          trainer.cpp
  USES client data dense
  PRIVATE PkgConfig::xxHash)
