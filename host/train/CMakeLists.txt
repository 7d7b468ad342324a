hotrow_layer(train
  SOURCES dense_optimizer.cpp join_collective.cpp layers.cpp metrics.cpp models.cpp network.cpp
          replica.cpp settings.cpp trainer.cpp
  USES client data dense
  PRIVATE PkgConfig::xxHash)
