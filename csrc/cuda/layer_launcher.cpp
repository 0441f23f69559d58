#include "cuda/layer_launcher.h"

#include "cuda/plan.h"

namespace csgan::cuda {

WorkspaceMemory::WorkspaceMemory(const DeviceProgram& program, cudaStream_t stream)
    : call_(allocate_device(sizeof(CallState))) {
  const size_t bytes = sizeof(float) * program.layout.size * program.capacities.back();
  frames_ = allocate_device(bytes);
  CSGAN_CUDA_CHECK(cudaMemsetAsync(frames_.get(), 0, bytes, stream));
}

LayerLauncher::LayerLauncher(const DeviceProgram& program, uint32_t capacity, std::string letters)
    : program_(program), capacity_(capacity), letters_(letters), layouts_(letters.size()) {
  for (size_t shape = 0; shape < letters.size(); ++shape) set_letter(shape, letters[shape]);
}

void LayerLauncher::set_letter(size_t shape, char letter) {
  letters_[shape] = letter;
  if (letter < kDirectLetter) return;
  const int tile = letter - kDirectLetter;
  layouts_[shape] = choose_direct_layout(program_.steps[program_.shapes[shape]].product,
                                         program_.phases.data(), target(), tile, tile);
}

DirectTarget LayerLauncher::target() const {
  return {capacity_, kLayerThreads, program_.device.multiprocessors, false};
}

LayerLaunch LayerLauncher::prepare(const WorkspaceMemory& memory, cudaStream_t stream,
                                   bool overlap) const {
  const bool always_full = capacity_ == 1 && !program_.has_settling_loops;
  const Workspace workspace{memory.frames(), memory.call(), capacity_, always_full};
  return {workspace, program_.layout, program_.device_phases, stream, overlap, false};
}

DataStep LayerLauncher::data_step(const Workspace& workspace, size_t index) const {
  const Step& misfit = program_.steps[index];
  const Step& correction = program_.steps[index + 1];
  DataStep step;
  step.matrix = program_.infos[index].matrix;
  step.gain = program_.infos[index].gain;
  step.x = workspace.frames + misfit.src;
  step.y = workspace.frames + misfit.output.addend;
  step.out = workspace.frames + correction.output.dst;
  step.misfit = workspace.frames + misfit.output.dst;
  step.image_stride = step.reading_stride = program_.layout.size;
  step.frames = workspace.capacity;
  step.live_frames = workspace.always_full ? nullptr : &workspace.call->live_frames;
  step.readings = misfit.size;
  step.pixels = correction.size;
  step.scale = correction.output.scale;
  return step;
}

void LayerLauncher::launch_begin(const LayerLaunch& launch, const Batch& batch) const {
  launch_block_steps(launch, program_.device_steps, program_.infos[0].block_steps, batch);
}

void LayerLauncher::launch_end(const LayerLaunch& launch) const {
  launch_step(launch, program_.steps.size() - 1);
}

size_t LayerLauncher::launch_step(const LayerLaunch& launch, size_t index) const {
  Step step = program_.steps[index];
  if (is_block_step(step)) {
    const uint32_t count = program_.infos[index].block_steps;
    const bool is_idle = count == 1 && step.kind == Kind::kSnapshot && !launch.has_history;
    if (count > 0 && !is_idle) launch_block_steps(launch, program_.device_steps + index, count);
    return 1;
  }
  if (step.kind != Kind::kProduct) {
    launch_elementwise(launch, step);
    return 1;
  }
  const int shape = program_.infos[index].shape;
  const char letter = letters_[shape];
  if (letter == kFusedLetter) {
    launch_fused_data_step(data_step(launch.workspace, index), program_.device.multiprocessors,
                           launch.stream, launch.overlap);
    return 2;
  }
  if (letter >= kDirectLetter) {
    step.direct = layouts_[shape];
    launch_direct_product(launch, step);
  } else if (is_tiled(letter)) {
    launch_tiled_product(launch, step, letter - kTiledLetter);
  } else {
    const Packing packing = is_half(letter) ? kHalfPacking : kSplitPacking;
    const int tile = warp_tile_of(letter);
    launch_tensor_product(
        launch, step, packing, tile,
        choose_slice_bits(step.product, program_.phases.data(), target(), packing, tile));
  }
  return 1;
}

void LayerLauncher::launch_instruction(const LayerLaunch& launch, size_t instruction) const {
  const size_t first = program_.first_steps[instruction];
  const size_t count = program_.program.instructions[instruction].op == Op::kDataStep ? 2 : 1;
  size_t index = first;
  while (index < first + count) index += launch_step(launch, index);
  // Of several loops that end here, only the innermost is checked. The others just carry on.
  const Step& next = program_.steps[index];
  if (next.kind == Kind::kLoopEnd && next.loop.unsettled != kNone)
    launch_loop_end(launch, next.loop);
}

}  // namespace csgan::cuda
