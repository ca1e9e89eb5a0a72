from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

setup(
    name="saxpy",
    version="1.0",
    packages=["saxpy"],
    install_requires=["torch"],
    ext_modules=[CUDAExtension("saxpy._C", ["csrc/module.cpp", "csrc/saxpy.cu"])],
    cmdclass={"build_ext": BuildExtension},
)
