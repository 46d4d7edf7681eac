/* /usr/bin/tensorflow_model_server in the test image.
 *
 * Like the real server it is one ELF program, linked to TensorFlow, with nothing but its flags on
 * its command line. It runs the embedded server in its own process.
 */
#include <stdlib.h>
#include <string.h>

int Py_BytesMain(int argc, char **argv);

int main(int argc, char **argv) {
  char *python[] = {"/opt/python/bin/python3", "-I", "-B", "-m", "embedded"};
  int count = sizeof python / sizeof *python;
  char **arguments = calloc(count + argc, sizeof *arguments);
  if (!arguments) return 255;
  memcpy(arguments, python, sizeof python);
  memcpy(arguments + count, argv + 1, (argc - 1) * sizeof *argv);
  return Py_BytesMain(count + argc - 1, arguments);
}
