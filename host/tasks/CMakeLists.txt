hotrow_layer(tasks
  SOURCES coordinator.cpp dispatcher.cpp task_worker.cpp worker_state.cpp
  USES protocol transport)
