/* A simulated single-pixel camera, in the place of a DAQ driver. It shows each pattern on a scene
 * in which a stroke sways, and reads a photodiode through a 16-bit converter. */
#ifndef DETECTOR_H_
#define DETECTOR_H_

#include <stddef.h>
#include <stdint.h>

enum { DETECTOR_SIDE = 28, DETECTOR_PIXELS = DETECTOR_SIDE * DETECTOR_SIDE };

typedef struct detector detector;

/* `path` holds `count` patterns as float32. Gives NULL, and says why, if it does not. */
detector* detector_open(const char* path, size_t count, double frames_per_second);
/* Waits until the next `length` counts have been taken. */
void detector_read(detector* camera, uint16_t* counts, size_t length);
void detector_close(detector* camera);

/* What the camera saw during a frame, which a real one would not tell. */
void detector_scene(uint64_t frame, float scene[DETECTOR_PIXELS]);

#endif
