python_test(package python/coordinator python/process python/serving python/table
            python/table_changes python/variable)
python_test(cuda python/cuda python/cuda_features)

# These use a GPU too where PyTorch has one. The simulator cannot run PyTorch's kernels, so their
# names must not hold "cuda", which would select them for it.
python_test(torch python/torch_changes python/torch_checkpoint python/torch_modules
            python/torch_optimizer python/torch_programs python/torch_state_dict
            python/torch_streams)
python_test(ddp python/torch_ddp)
python_test(dlrm cli/dcn python/torch_dlrm)
python_test(launch python/libraries python/torch_groups python/torch_launch)
python_test(operators python/torch_conversion python/torch_freezing python/torch_operators
            python/torchrec)
python_test(frameworks python/torch_examples python/torch_frameworks)
python_test(tutorial python/tutorial)
